# Sourced by lab.sh: starts, awaits and stops the lab's processes.

# Start time of a live process; tells a recorded pid from a reused one.
born() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }' || true; }
alive() { [[ -n $2 && $(born "$1") == "$2" ]]; }

# start NAME COMMAND...: run in a process group of its own, and record it.
start() {
  local name=$1
  shift
  setsid "${CLEAN_ENV[@]}" "$@" </dev/null >>"$DIR/log/$name.log" 2>&1 &
  echo "$! $(born $!)" >"$DIR/run/$name.pid"
}

# finish NAME: wait for a one-off job begun with start.
finish() {
  local pid
  read -r pid _ <"$DIR/run/$1.pid"
  wait "$pid" || die "$1 failed, see $DIR/log/$1.log"
  rm "$DIR/run/$1.pid"
}

listening() { (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# await NAME PORT
await() {
  local pid since deadline=$((SECONDS + 600))
  read -r pid since <"$DIR/run/$1.pid"
  until listening "$2"; do
    alive "$pid" "$since" || die "$1 exited, see $DIR/log/$1.log"
    ((SECONDS < deadline)) || die "$1 did not start in time, see $DIR/log/$1.log"
    sleep 0.2
  done
}

# halt PID_FILE: the state is throwaway, so there is nothing to shut down gracefully for.
halt() {
  local pid since
  read -r pid since <"$1"
  if alive "$pid" "$since"; then
    kill -KILL -- "-$pid" 2>/dev/null || true
    for _ in {1..40}; do
      ps -o stat= -s "$pid" | grep -qv Z || break
      sleep 0.05
    done
  fi
  rm "$1"
}

down() {
  local file
  for file in "$DIR"/run/*.pid; do
    if [[ -f $file ]]; then halt "$file"; fi
  done
}
