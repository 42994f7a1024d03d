-- renew
local call, ttl, detached, kept = redis.call, ARGV[#ARGV - 1], ARGV[#ARGV] .. ' ', {}
local stored = KEYS[1] and call('MGET', unpack(KEYS))
for at = 1, #KEYS / 2 do
  local ours, old = stored[2 * at - 1] == ARGV[at]:sub(3, 34), stored[2 * at]
  if ours and not (old and old:sub(36, 35 + #detached) == detached) then
    call('PEXPIRE', KEYS[2 * at - 1], ttl)
    call('SET', KEYS[2 * at], ARGV[at], 'PX', ttl)
  end
  kept[at] = ours and 1 or 0
end
return kept
