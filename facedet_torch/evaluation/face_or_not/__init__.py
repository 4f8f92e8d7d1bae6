"""Window classifiers under the protocol of Hjelmås and Farup."""
