-- renew
local ttl, kept, next_key = ARGV[#ARGV], {}, 1
for at = 1, #ARGV - 1, 4 do
  local id, label, value, may_take = unpack(ARGV, at, at + 3)
  local key, label_key, revoked, value_key = unpack(KEYS, next_key, next_key + 3)
  next_key = next_key + (value == '' and 3 or 4)
  if may_take == '1' and not redis.call('GET', revoked) then
    redis.pcall('SET', key, id, 'NX', 'PX', ttl)
  end
  local ours = holder(key) == id
  if ours then keep(key, label_key, value_key, id, ttl, label, value) end
  kept[#kept + 1] = ours and 1 or 0
end
return kept
