"""In-place ops, which write their results over their operands.

Those that a user states are checked by `ambiguity`, and turned into values by `functionalize`. Near
the end of the pipeline `automatic` brings writes back, wherever `legality` finds them safe.
"""
