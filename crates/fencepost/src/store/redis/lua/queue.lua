local WIDTH, LIFE, MOST = 62, 6000, 256
local queue_key, stored, now = KEYS[#KEYS], '', 0
local value = label_at(queue_key) or ''
local clock, start = value:match('^1 (%d+) ()')
if clock then stored, now = value:sub(start), clock - redis.call('PTTL', queue_key) end
local tickets = stored
local function digits(number) return string.format('%015.0f', number) end
local function number_at(at) return tonumber(tickets:sub(at, at + 14)) or 0 end
local function left_at(at) return number_at(at + 47) - now end
local function find(id)
  local at = tickets:find(id, 16, true)
  return at and at - 15
end
local function leave(id)
  local at = find(id)
  if at then tickets = tickets:sub(1, at - 1) .. tickets:sub(at + WIDTH) end
end
local function join(id, number)
  local own = find(id)
  if not own and #tickets >= MOST * WIDTH then return number end
  if number == 0 then number = own and number_at(own) or number_at(#tickets - WIDTH + 1) + 1 end
  if own and number_at(own) == number and left_at(own) > LIFE * 3 / 4 then return number end
  local live = {digits(number) .. id .. digits(now + LIFE)}
  for at = 1, #tickets, WIDTH do
    if at ~= own and left_at(at) > 0 then live[#live + 1] = tickets:sub(at, at + WIDTH - 1) end
  end
  table.sort(live)
  tickets = table.concat(live)
  return number
end
local function save()
  if tickets == stored then return end
  if tickets == '' then return redis.pcall('DEL', queue_key) end
  redis.pcall('SET', queue_key, '1 ' .. digits(now + LIFE) .. ' ' .. tickets, 'PX', LIFE)
end
while tickets ~= '' and left_at(1) <= 0 do tickets = tickets:sub(WIDTH + 1) end
