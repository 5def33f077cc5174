#!/bin/sh
# Runs git, but refuses what would change a repository that agent-container shows read-only.

git=
IFS=:
for dir in $PATH; do
	[ "$dir" != /.agent-container/run/bin ] && [ -x "$dir/git" ] && git=$dir/git && break
done
unset IFS
[ -n "$git" ] || { echo 'agent-container: the image has no git; add it with --package git' >&2 && exit 127; }

# Prints the subcommand if it writes, and the repository is such a one.
refused() {
	while :; do
		case ${1-} in
		-C) cd -- "${2:-.}" 2>/dev/null && shift || return ;;
		--git-dir) export GIT_DIR="${2-}" && shift ;;
		--git-dir=*) export GIT_DIR="${1#*=}" ;;
		-c | --work-tree | --namespace) shift ;;
		-*) ;;
		*) break ;;
		esac
		[ $# -gt 0 ] && shift || return
	done
	case "$* " in
	*" --help "* | *" -h "* | "checkout -- "* | "checkout HEAD -- "* | "stash list "* | "stash show "* | "add -n "* | "add --dry-run "*) return ;;
	"checkout -"*) ;;
	"checkout "*) [ -e "${2-}" ] && ! "$git" rev-parse --quiet --verify "$2^{commit}" >/dev/null 2>&1 && return ;;
	"restore "*" --staged "* | "restore --staged "* | "restore -S"* | "worktree add "*) ;;
	*)
		case ${1-} in
		add | am | bisect | cherry-pick | commit | fetch | merge | mv | pull | rebase | reset | revert | rm | stash | switch) ;;
		*) return ;;
		esac
		;;
	esac
	"$git" config --get agent-container.readonly >/dev/null 2>&1 && echo "$1"
}

case " $* " in
*" add "* | *" am "* | *" bisect "* | *" checkout "* | *" cherry-pick "* | *" commit "* | *" fetch "* | *" merge "* | *" mv "* | *" pull "* | \
	*" rebase "* | *" reset "* | *" restore "* | *" revert "* | *" rm "* | *" stash "* | *" switch "*)
	subcommand=$(refused "$@")
	if [ -n "$subcommand" ]; then
		echo "agent-container: this repository is read-only in the sandbox, so there is no git $subcommand; the user can allow it with --git write" >&2
		exit 128
	fi
	;;
esac
exec "$git" "$@"
