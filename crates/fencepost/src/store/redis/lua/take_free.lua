-- take
local count, ttl, taken = #KEYS / 4, ARGV[#ARGV], {}
local obstacles = redis.call('MGET', unpack(KEYS, 2 * count + 1))
for at = 1, count do
  local free = not (obstacles[2 * at - 1] or obstacles[2 * at])
    and redis.call('SET', KEYS[2 * at - 1], ARGV[at]:sub(3, 34), 'NX', 'PX', ttl)
  if free then redis.call('SET', KEYS[2 * at], ARGV[at], 'PX', ttl) end
  taken[at] = free and 1 or 0
end
return taken
