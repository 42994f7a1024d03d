-- take
local count, ttl, taken = #KEYS / 3, ARGV[#ARGV], {}
for at, revoked in ipairs(redis.call('MGET', unpack(KEYS, 2 * count + 1))) do
  local free = not revoked and redis.call('SET', KEYS[2 * at - 1], ARGV[2 * at - 1], 'NX', 'PX', ttl)
  if free then redis.call('SET', KEYS[2 * at], ARGV[2 * at], 'PX', ttl) end
  taken[at] = free and 1 or 0
end
return taken
