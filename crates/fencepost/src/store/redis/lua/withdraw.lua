-- withdraw
local taken_in = round(label_at(KEYS[2]), ARGV[1])
if holder(KEYS[1]) == ARGV[1] and taken_in and taken_in <= tonumber(ARGV[2]) then
  delete({KEYS[1], KEYS[2], KEYS[3]})
end
