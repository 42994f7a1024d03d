-- take
local id, ttl, place, TURN = ARGV[1], ARGV[2], ARGV[5], 250
if label_at(KEYS[3]) then return {id, 0, 0, 0} end
local is_skipping = tickets ~= stored
local number = tonumber(place) and join(id, tonumber(place)) or 0
local is_next = place == 'first' or tickets == '' or find(id) == 1
local is_taken = is_next and redis.call('SET', KEYS[1], id, 'NX', 'PX', ttl)
local other, answer = is_taken and id or holder(KEYS[1]), nil
if other == id then
  keep(KEYS[1], KEYS[2], KEYS[4], id, ttl, ARGV[3], ARGV[4])
  leave(id)
elseif other then
  answer = {other, redis.call('PTTL', KEYS[1]), round(label_at(KEYS[2]), other) and 0 or 1, number}
else
  local left = math.min(left_at(1), TURN)
  for at = 1, is_skipping and (find(id) or #tickets + 1) - WIDTH or 1, WIDTH do
    if left_at(at) > TURN then
      tickets = tickets:sub(1, at + 46) .. digits(now + TURN) .. tickets:sub(at + WIDTH)
    end
  end
  answer = {'queue', left, 0, number}
end
save()
return answer
