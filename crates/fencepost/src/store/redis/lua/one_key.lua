local KEYS, ARGV = {unpack(ARGV, 2, ARGV[1] + 1)}, {unpack(ARGV, ARGV[1] + 2)}
for at, key in ipairs(KEYS) do KEYS[at] = key ~= '' and key end
