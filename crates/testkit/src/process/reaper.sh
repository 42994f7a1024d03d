# shellcheck shell=sh
# Cleans up after a test process, which holds the other end of standard input. Each line read is
# the pid of the server now running in the folder $1, or empty if there is none.
trap '' HUP INT QUIT TERM

kill_tree() {
    # A stopped process starts no more children, and reaps none, so their pids stay theirs.
    kill -s STOP "$1" || return
    grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status | while IFS=/ read -r _ _ child _; do
        kill_tree "$child"
    done
    kill -s KILL "$1"
}

server=
while read -r line; do server=$line; done
[ -z "$server" ] || kill_tree "$server"

for _ in 1 2 3 4 5; do
    rm -rf "$1" && break
    chmod -R u+rwX "$1"
    sleep 1
done
