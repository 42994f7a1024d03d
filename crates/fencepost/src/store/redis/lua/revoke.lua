-- revoke
if KEYS[4] then redis.call('SET', KEYS[4], 1, 'PX', ARGV[3]) end
if holder(KEYS[1]) ~= ARGV[1] then return end
delete({KEYS[1], KEYS[2], KEYS[3]})
return tonumber(redis.pcall('PUBLISH', ARGV[2], '')) or 0
