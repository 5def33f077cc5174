
# Only the modules that were loaded at the start have their files here, so loading another must not look like success.
module() {
	local before=$PATH:${LD_LIBRARY_PATH-} status dir
	eval "$("${LMOD_CMD:-$MODULES_CMD}" bash "$@")"
	status=$?
	while read -rd : dir; do
		case ":$before:" in *:"$dir":*) continue ;; esac
		[ -z "$dir" ] || [ -e "$dir" ] || [ -e "${dir%/*}/bin" ] || {
			echo "agent-container: $dir is not in the sandbox; the user can load this module before the run, or add its tree with --ro-dir" >&2
			return 1
		}
	done <<<"$PATH:${LD_LIBRARY_PATH-}:"
	return $status
}
ml() {
	case ${1-list} in
	add | av | avail | help | keyword | list | load | purge | reset | rm | show | spider | swap | unload | unuse | use | whatis | --*) module "${@:-list}" ;;
	-*) module unload "${@#-}" ;;
	*) module load "$@" ;;
	esac
}
