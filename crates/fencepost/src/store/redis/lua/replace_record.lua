-- record
if holder(KEYS[1]) ~= ARGV[1] then return {0, 0, false} end
local previous, content, value = ARGV[3], ARGV[4], load()
local reserved, _, old = fields(value)
if old ~= previous and old ~= content then return {1, 0, value} end
save(content ~= '-' and string.format('1 %d %d ', reserved + 1, reserved + 1) .. content)
return {1, 1, false}
