local function holder(key)
  local value = redis.pcall('GET', key)
  if type(value) == 'table' then
    if not value.err:find('WRONGTYPE') then error(value) end
    value = '#' .. table.concat(redis.pcall('HKEYS', key), ' ')
  end
  if not value or #value == 32 and value:find('^%x+$') then return value end
  return redis.sha1hex(value)
end
local function round(label, id)
  local of, number = (label or ''):match('^%d+ (%x+) (%d+)')
  return of == id and tonumber(number)
end
local function label_at(key)
  local value = redis.pcall('GET', key)
  return type(value) == 'string' and value
end
