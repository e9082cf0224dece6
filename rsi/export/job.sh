# Runs one job in a harness's container, restores the working directory, and prints the result as a tar archive.
# Usage: job.sh WORKDIR PRIVATE_DIRECTORY SECONDS, from the directory that holds the uploaded files under root/.
# Only modified files are restored, so that a job costs little in a large repository.
set -e
job=$PWD workdir=$1 private=$2 seconds=$3
rm -rf "$private" && mv "root$private" "$private" && mkdir -p "root$workdir" result
pristine=$job/../pristine
cd "$workdir"

list_files() { find . -mindepth 1 -type d -printf 'd\t%P\0' -o -printf '%i %s %C@\t%P\0' | LC_ALL=C sort -z; }
list_only_in() { LC_ALL=C comm -z -23 "$job/$1" "$job/$2" | cut -z -f2-; }
create_archive() { tar -c --no-recursion --hard-dereference --null --verbatim-files-from "$@" -T -; }
select_text() { # filters paths, keeping the text files below the size $1
    xargs -0r sh -c 'find "$@" -maxdepth 0 -type f -size -$0 \( -empty -print0 -o -exec grep -IlZ "" {} + \)' "$1" || true
}

[ -d "$pristine" ] || cp -a . "$pristine"
list_files > "$job/clean"
xargs -0r rm -rf -- < "$job/delete"
cp -r --remove-destination "$job/root$workdir/." .
sleep 0.02 # past the clock's tick, so that the command's own writes get a later time
list_files > "$job/before"

SECONDS=0 status=0
timeout -s KILL "$seconds" bash "$private/start.sh" < /dev/null > "$job/output" 2>&1 &
wait $! || status=$?
kill -9 -- -$! || true # timeout leads a process group
if [ "$status" = 137 ] && [ "$SECONDS" -ge "$seconds" ]; then status=timeout; fi
echo "$status" > "$job/result/status"
{ head -c 50000; tail -c 50000; } < "$job/output" > "$job/result/output"

mkdir -p "$workdir" && cd "$workdir"
list_files > "$job/after"
if [ -e "$job/keep_changes" ]; then
    list_only_in before after > "$job/result/replaced"
    list_only_in after before > "$job/result/modified"
fi
{ select_text 16384k < "$job/collect"; cat "$job"/result/modifie[d] | sed -z 's|^|./|' | select_text 1025k; } |
    create_archive -P -f "$job/result/files.tar"

list_only_in after clean | xargs -0r rm -rf --
list_only_in clean after | create_archive -C "$pristine" | tar -x -p
tar -cz -C "$job/result" .
