# Each bash inside reads this, in place of the image's own BASH_ENV.
[ -z "${AGENT_CONTAINER_IMAGE_BASH_ENV-}" ] || . "$AGENT_CONTAINER_IMAGE_BASH_ENV"

# Some agents run each command in a login shell, whose profile resets PATH. This puts back what was lost.
__restore_path() {
	local dir wanted=${AGENT_CONTAINER_START_PATH-}: lost=
	while [ -n "$wanted" ]; do
		dir=${wanted%%:*} wanted=${wanted#*:}
		case ":$PATH:" in *:"$dir":*) continue ;; esac
		case $dir in
		"") ;;
		/.agent-container/run/bin) lost+=$dir: ;; # our git, in any shell
		*) ! shopt -q login_shell || lost+=$dir: ;;
		esac
	done
	PATH=$lost$PATH
}
__restore_path
unset -f __restore_path
