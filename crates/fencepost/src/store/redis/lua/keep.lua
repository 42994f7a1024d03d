local function keep(key, label_key, id, ttl, label)
  redis.call('PEXPIRE', key, ttl)
  local old = label_at(label_key)
  if (round(old, id) or 0) > round(label, id) then label = old end
  redis.call('SET', label_key, label, 'PX', ttl)
end
