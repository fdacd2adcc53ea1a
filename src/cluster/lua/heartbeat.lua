-- Notes that a replica is alive, and counts those that have been in the last five seconds.
--
-- KEYS: the set of replicas. ARGV: this replica's id.
local now = tonumber(redis.call('TIME')[1])
redis.call('ZADD', KEYS[1], now, ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - 5)
redis.call('EXPIRE', KEYS[1], 10)
return redis.call('ZCARD', KEYS[1])
