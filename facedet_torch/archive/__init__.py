"""`facedet detect`'s job: many files in, one row a page out, whatever happens on the way.

`planning` compares the `inputs` with the `journal`. The `supervisor` hands what is left to a pool, `local` or
`cluster`, whose workers run the `scanner`. `exporting` then makes the other outputs from the rows, or for
`facedet export` from `corrections` of them.
"""
