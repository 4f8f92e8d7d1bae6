"""A Ray cluster of two nodes, in a process of its own: Ray's objects crash any later fork of the one that made them.

It prints its address. A line on standard input kills the second node, and the end of input stops it. The first
node claims a GPU, so that both kinds of task run.
"""

import os
import sys

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this keeps Ray on loopback

from ray._private.node import Node  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

# Even with the dashboard and the statistics off, this server asks cloud metadata services where it runs.
Node.start_api_server = lambda *_, **__: None

node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False, "num_gpus": 1})
try:
    second = cluster.add_node(**node)
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(second, allow_graceful=False)
finally:
    cluster.shutdown()
