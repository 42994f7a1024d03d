-- release
local count, notified, owned = #KEYS / 3, {}, {}
for at, id in ipairs(redis.call('MGET', unpack(KEYS, 1, count))) do
  notified[at] = id == ARGV[at + 1] and 0
  if notified[at] then
    owned[#owned + 1] = KEYS[at]
    owned[#owned + 1] = KEYS[count + at]
    owned[#owned + 1] = KEYS[2 * count + at]
  end
end
if owned[1] then delete(owned) end
for at = 1, count do
  if notified[at] then notified[at] = tonumber(redis.pcall('PUBLISH', ARGV[1] .. KEYS[at], '')) or 0 end
end
return notified
