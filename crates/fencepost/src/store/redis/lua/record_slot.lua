local item = ARGV[2] ~= '' and ARGV[2]
local function load()
  if item then return redis.call('HGET', KEYS[2], item) end
  return redis.call('GET', KEYS[2])
end
local function save(value)
  if item and value then return redis.call('HSET', KEYS[2], item, value) end
  if item then return redis.call('HDEL', KEYS[2], item) end
  if value then return redis.call('SET', KEYS[2], value) end
  return redis.call('DEL', KEYS[2])
end
local function fields(value)
  return (value or '1 0 0 -'):match('^1 (%d+) (%d+) (.*)$')
end
