"""The export: plan, quantize part by part, compile shard by shard, check, and publish."""
