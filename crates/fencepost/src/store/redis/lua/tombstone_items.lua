-- tombstone items
local function version(value) return tonumber((value or '1 0 0 -'):match('^1 %d+ (%d+)')) end
for at = 1, #ARGV, 2 do
  if version(redis.call('HGET', KEYS[1], ARGV[at])) <= version(ARGV[at + 1]) then
    redis.call('HSET', KEYS[1], ARGV[at], ARGV[at + 1])
  end
end
