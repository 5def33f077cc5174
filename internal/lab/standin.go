package lab

// standIn is a user's own vendor. Its agent prints its arguments, and runs its prompt's first line as a script.
const standIn = `
state = ".standin"
skills = ".standin/skills"
instructions = ".standin/NOTES.md"
protect = [".standin/hooks"]
state_protect = ["hooks"]
env_file = "env"
rtk = ["init", "--standin"]

[install]
env = ["STANDIN_DOWNLOAD"]
binary = "agent"
script = '''
[ -z "$STANDIN_DOWNLOAD" ] || curl -fsS "$STANDIN_DOWNLOAD" -o "$PREFIX/payload"
cat >"$PREFIX/agent" <<END
#!/bin/sh
case "\$1" in
--version) echo "standin ${VERSION:-1.0.0}" ;;
run) shift; IFS= read -r line; cat >/dev/null; eval "\$line" ;;
*) printf '[%s]' "\$@" ;;
esac
END
chmod +x "$PREFIX/agent"
'''

[args]
verbose = "--loud"
model = "--model"

[modes]
interactive = {}
tui = { last = ["--ask", "{{PROMPT}}"] }
headless = { command = ["run"], stdin = "{{PROMPT}}\n" }
stream = { command = ["run"], args = ["--json"], stdin = "{{PROMPT}}\n" }

[login]
args = ["run"]
file = "login"

[[keys]]
name = "STANDIN_KEY"
url_var = "STANDIN_URL"
header = "Authorization"
calls = ["GET /", "GET /models"]

[[events]]
when = { kind = "say" }
type = "text"
text = ["words"]

[[events]]
when = { kind = "spent" }
type = "usage"
cost = ["usd"]

[[events]]
when = { kind = "fail" }
type = "error"
text = ["why"]
`

// StandIn installs the stand-in vendor, and makes it the user's agent.
func (w *World) StandIn() {
	w.Write(w.Home+"/.config/agent-container/vendors/standin/agent.toml", standIn)
	w.Write(w.Home+"/.config/agent-container/vendors/standin/env", "FROM_VENDOR=yes\n")
	w.Write(w.Home+"/.config/agent-container/config.toml", "agent = \"standin\"\n")
}
