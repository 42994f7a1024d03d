local function keep(key, label_key, value_key, id, ttl, label, value)
  if (round(label_at(label_key), id) or 0) > round(label, id) then return end
  redis.call('PEXPIRE', key, ttl)
  redis.pcall('SET', label_key, label, 'PX', ttl)
  if value ~= '' then redis.pcall('SET', value_key, id .. ' ' .. value, 'PX', ttl) end
end
