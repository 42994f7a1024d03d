-- take
local id, ttl = ARGV[1], ARGV[2]
if label_at(KEYS[3]) then return {id, 0, 0} end
if not redis.call('SET', KEYS[1], id, 'NX', 'PX', ttl) then
  local other = holder(KEYS[1])
  if other ~= id then
    local labelled = round(label_at(KEYS[2]), other)
    return {other, redis.call('PTTL', KEYS[1]), labelled and 0 or 1}
  end
end
keep(KEYS[1], KEYS[2], KEYS[4], id, ttl, ARGV[3], ARGV[4])
