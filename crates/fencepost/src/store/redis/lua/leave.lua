-- leave
leave(ARGV[1])
save()
