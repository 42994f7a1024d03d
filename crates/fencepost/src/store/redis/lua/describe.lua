-- describe
local found = {}
for at = 1, #KEYS, 3 do
  local id = holder(KEYS[at])
  local label, value = label_at(KEYS[at + 1]), label_at(KEYS[at + 2]) or ''
  found[#found + 1] = id and {
    id, redis.call('PTTL', KEYS[at]), round(label, id) and label, value:match('^' .. id .. ' (.+)$') or false
  }
end
return found
