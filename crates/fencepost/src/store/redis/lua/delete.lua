local function delete(keys)
  if type(redis.pcall('DEL', unpack(keys))) == 'number' then return end
  for at, key in ipairs(keys) do (at == 1 and redis.call or redis.pcall)('DEL', key) end
end
