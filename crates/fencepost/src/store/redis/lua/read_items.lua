-- read items
local values = {}
for at, item in ipairs(ARGV) do values[at] = redis.call('HGET', KEYS[1], item) end
return values
