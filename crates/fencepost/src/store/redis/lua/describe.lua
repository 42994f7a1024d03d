-- describe
local found = {}
for at = 1, #KEYS, 2 do
  local id, label = holder(KEYS[at]), label_at(KEYS[at + 1])
  found[#found + 1] = id and {id, redis.call('PTTL', KEYS[at]), round(label, id) and label}
end
return found
