-- release
local count, released, owned = #ARGV - 1, {}, {}
for at, id in ipairs(redis.call('MGET', unpack(KEYS, 1, count))) do
  released[at] = id == ARGV[at + 1] and 1 or 0
  if released[at] == 1 then
    for key = at, #KEYS, count do owned[#owned + 1] = KEYS[key] end
  end
end
if owned[1] then delete(owned) end
for at = 1, count do
  if released[at] == 1 then redis.pcall('PUBLISH', ARGV[1] .. KEYS[at], '') end
end
return released
