-- record
if holder(KEYS[1]) ~= ARGV[1] then return 0 end
local version, content = ARGV[3], ARGV[4]
local reserved, stored, old = fields(load())
if tonumber(version) > tonumber(reserved) then reserved = version end
if content and tonumber(version) > tonumber(stored) then stored, old = version, content end
save(table.concat({1, reserved, stored, old}, ' '))
return 1
