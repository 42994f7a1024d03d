-- release
local count, told, doomed = #KEYS / 2, {}, {}
for at, id in ipairs(redis.call('MGET', unpack(KEYS, 1, count))) do
  told[at] = id == ARGV[at + 1] and 0
  if told[at] then
    doomed[#doomed + 1] = KEYS[at]
    doomed[#doomed + 1] = KEYS[count + at]
  end
end
if doomed[1] then redis.call('DEL', unpack(doomed)) end
for at = 1, count do
  if told[at] then told[at] = tonumber(redis.pcall('PUBLISH', ARGV[1] .. KEYS[at], '')) or 0 end
end
return told
