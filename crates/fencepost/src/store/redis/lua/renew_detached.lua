-- renew
local id, ttl, label = ARGV[1], ARGV[2], label_at(KEYS[2])
if holder(KEYS[1]) ~= id then return 0 end
if round(label, id) then
  local head, age, tail = label:match('^(%d+ %x+ %d+) (%d+) (.*)$')
  age = math.max(age + ttl - redis.call('PTTL', KEYS[1]), 0)
  redis.call('SET', KEYS[2], string.format('%s %.0f ', head, age) .. tail, 'PX', ttl)
end
redis.call('PEXPIRE', KEYS[1], ttl)
redis.pcall('PEXPIRE', KEYS[3], ttl)
return 1
