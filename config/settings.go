// Package config loads, layers, saves and approves the settings of a run.
package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Settings declares every setting once: flag, file key, and how it is treated.
//
//	key      its name in a file; upper-cased, the end of its AGENT_CONTAINER_ variable
//	form     how a value is checked and expanded (forms.go)
//	modes    the allowed values; with trust:"mode", strictest first
//	base     the default
//	trust    what it means in a project file (grants.go); every key must say
//	asks     how an approval prompt words it
//	options  first: a first run saves it; replace: layers do not add up;
//	         per-agent: dropped when the agent is switched
type Settings struct {
	Agent  string `key:"agent" form:"agent" trust:"pin" asks:"run the agent" options:"first" short:"c" aliases:"container" group:"run" placeholder:"NAME" help:"Agent to run; NAME@VERSION pins it. Default: codex."`
	Engine string `key:"engine" modes:"auto,apptainer,docker" base:"auto" trust:"harmless" options:"first" group:"run" placeholder:"NAME" help:"auto, apptainer or docker."`
	Image  string `key:"image" form:"image" trust:"approve" asks:"use the image" options:"first" group:"run" placeholder:"REF" help:"A registry reference, a .sif file, a Dockerfile, toolbox or host. Default: node:24-bookworm."`

	RWDirs        List      `key:"rw_dirs" form:"path" trust:"outside" asks:"read and write" options:"first" name:"rw-dir" group:"files" placeholder:"DIR" help:"Directory the agent may change. Default: the current one."`
	RODirs        List      `key:"ro_dirs" form:"path" trust:"outside" asks:"read" options:"first" name:"ro-dir" group:"files" placeholder:"DIR" help:"Directory the agent may read."`
	Mounts        MountList `key:"mounts" form:"mount" trust:"outside" asks:"mount" options:"first" name:"mount" group:"files" placeholder:"SRC:DST[:ro]" help:"Show a path under another name."`
	SkillDirs     List      `key:"skill_dirs" form:"path" trust:"outside" asks:"read skills from" options:"first" name:"skill-dir" group:"files" placeholder:"DIR" help:"A skill, or a folder of skills. Default: ./skills."`
	AuthPaths     List      `key:"auth_paths" form:"path" trust:"outside" asks:"read credentials from" options:"first" name:"auth-path" group:"files" placeholder:"PATH" help:"Credentials to show, read-only, in the agent's home."`
	WorkspaceRoot string    `key:"workspace_root" form:"path" trust:"outside" asks:"start in, and read and write" options:"first" kong:"-"`
	Git           GitMode   `key:"git" modes:"hidden,read-only,write" base:"read-only" trust:"mode" asks:"set git access to" group:"files" placeholder:"MODE" help:"read-only, write or hidden."`
	Hide          List      `key:"hide" form:"pattern" trust:"restriction" options:"first" group:"files" placeholder:"GLOB" help:"Cover matching paths, such as .env."`
	Unprotect     List      `key:"unprotect" form:"pattern" trust:"approve" asks:"let the agent change the auto-run file" group:"files" placeholder:"GLOB" help:"Leave a protected file writable."`
	Undo          *bool     `key:"undo" base:"true" trust:"approve" asks:"keep no copies of your files: undo =" negatable:"" group:"files" help:"Keep what diff and undo need."`

	Network    NetworkMode `key:"network" modes:"none,allowlist,open,host" base:"open" trust:"mode" asks:"set the network to" group:"network" placeholder:"MODE" help:"open, allowlist, none or host."`
	AllowHosts List        `key:"allow_hosts" form:"host" trust:"approve" asks:"connect to" name:"allow-host" group:"network" placeholder:"HOST[:PORT]" help:"Allow a name, *.suffix or address."`
	DenyHosts  List        `key:"deny_hosts" form:"range" trust:"restriction" options:"first" name:"deny-host" group:"network" placeholder:"HOST|CIDR" help:"Never reach a name, *.suffix, address or range."`
	SSHAgent   *bool       `key:"ssh_agent" trust:"approve" asks:"use the keys of your ssh agent: ssh_agent =" name:"ssh-agent" negatable:"" group:"network" help:"Forward your ssh agent."`
	Publish    PortList    `key:"publish" form:"ports" trust:"approve" asks:"listen on this host's port" group:"network" placeholder:"[HOST:]PORT" help:"Reach a port inside from the host's loopback."`
	HostPorts  PortList    `key:"host_ports" form:"ports" trust:"approve" asks:"connect to this host's port" name:"host-port" group:"network" placeholder:"PORT[:INSIDE]" help:"Reach a host loopback port from inside."`
	Keys       KeysMode    `key:"keys" modes:"none,broker,inside" base:"broker" trust:"mode" asks:"set API keys to" group:"network" placeholder:"MODE" help:"broker (keys stay on the host), inside or none."`
	EnvVars    List        `key:"env_vars" form:"variable" trust:"approve" asks:"pass in the variable" options:"first" name:"env-var" group:"network" placeholder:"NAME[=VALUE]" help:"Pass a variable in."`
	EnvFiles   List        `key:"env_files" form:"path" trust:"content" asks:"pass in the variables of" name:"env-file" group:"network" placeholder:"FILE" help:"Pass in the variables of a .env file."`

	Model         string `key:"model" trust:"harmless" options:"per-agent" group:"agent" placeholder:"NAME" help:"The model, by the agent's own name for it."`
	InheritConfig *bool  `key:"inherit_config" trust:"approve" asks:"read your own setup of the agent: inherit_config =" negatable:"" group:"agent" help:"Bring your instructions, settings, skills and MCP servers."`
	CLIOptions    List   `key:"cli_options" trust:"sequence" asks:"give the agent the options" options:"replace,per-agent" name:"cli-option" group:"agent" placeholder:"ARG" help:"Agent flag, placed before its subcommand."`
	AgentArgs     List   `key:"agent_args" trust:"sequence" asks:"give the agent the arguments" options:"replace,per-agent" name:"agent-arg" group:"agent" placeholder:"ARG" help:"Trailing agent argument."`
	Role          Role   `key:"role" modes:"design,spec,coder" base:"coder" trust:"mode" asks:"set the role to" short:"r" aliases:"mode" group:"agent" placeholder:"ROLE" help:"coder; design and spec plan, and change nothing."`
	Guidelines    string `key:"guidelines" form:"guidelines" trust:"outside" asks:"add to each prompt the text of" group:"agent" placeholder:"FILE" help:"Text appended to every prompt, or none."`
	Yolo          *bool  `key:"yolo" trust:"approve" asks:"let the agent act without asking: yolo =" negatable:"" group:"agent" help:"The agent's TUI asks no permissions."`

	Packages     List   `key:"packages" form:"package" trust:"approve" asks:"install the package" options:"first" name:"package" group:"tools" placeholder:"NAME" help:"Distribution package to add to the image, once."`
	ToolboxBase  string `key:"toolbox_base" form:"image" trust:"approve" asks:"build the toolbox on the image" options:"first" group:"tools" placeholder:"REF" help:"Debian or Ubuntu image that toolbox is built on. Default: node:24-bookworm-slim."`
	RTK          *bool  `key:"rtk" trust:"harmless" name:"rtk" negatable:"" group:"tools" help:"Set up RTK for the agent (on in toolbox)."`
	InheritTools *bool  `key:"inherit_tools" trust:"approve" asks:"read your loaded modules and environments: inherit_tools =" negatable:"" group:"tools" help:"Show loaded modules, conda, and the active or the project's virtual env."`
	GPU          *bool  `key:"gpu" trust:"approve" asks:"use this host's GPUs: gpu =" name:"gpu" negatable:"" group:"tools" help:"Pass GPUs in (on in a Slurm job that has some)."`

	DockerArgs    List `key:"docker_args" trust:"sequence" asks:"give Docker the raw options" kong:"-"`
	ApptainerArgs List `key:"apptainer_args" trust:"sequence" asks:"give Apptainer the raw options" kong:"-"`
	SlurmArgs     List `key:"slurm_args" trust:"sequence" asks:"give Slurm the options" name:"slurm-arg" group:"slurm" placeholder:"ARG" help:"Option for srun or sbatch, with --slurm."`

	Relay       *bool  `key:"relay" trust:"approve" asks:"let compute nodes connect through this host: relay =" negatable:"" group:"slurm" help:"Compute nodes reach the network through this host."`
	Sbatch      *bool  `key:"sbatch" trust:"approve" asks:"let the agent submit Slurm jobs: sbatch =" negatable:"" group:"slurm" help:"The agent may submit Slurm jobs."`
	MaxJobs     Number `key:"max_jobs" form:"count" base:"100" trust:"limit" asks:"let a run submit this many jobs:" group:"slurm" placeholder:"N" help:"Jobs that a run may submit."`
	MaxCPUHours Number `key:"max_cpu_hours" form:"hours" base:"100" trust:"limit" asks:"let a run request this many CPU hours:" name:"max-cpu-hours" group:"slurm" placeholder:"N" help:"CPU hours that those jobs may request."`
	MaxGPUHours Number `key:"max_gpu_hours" form:"hours" base:"0" trust:"limit" asks:"let a run request this many GPU hours:" name:"max-gpu-hours" group:"slurm" placeholder:"N" help:"GPU hours that those jobs may request."`
	Partitions  List   `key:"partitions" form:"name" trust:"approve" asks:"submit jobs to the partition" name:"partitions" aliases:"partition" group:"slurm" placeholder:"NAME" help:"Partition that those jobs may use. Default: the cluster's default."`

	WorkspaceName string `key:"workspace_name" form:"name" base:"default" trust:"approve" asks:"use the homes and logins of the workspace" options:"first" group:"state" placeholder:"NAME" help:"Each name has its own homes and logins."`
	ToolStateDir  string `key:"tool_state_dir" form:"path" trust:"approve" asks:"keep the agent's home in" options:"first,per-agent" group:"state" placeholder:"DIR" help:"The agent's persistent home. Default: one for each project."`
	AgentStateDir string `key:"agent_state_dir" form:"path" trust:"approve" asks:"read and write the agent's settings and login in" options:"first,per-agent" group:"state" placeholder:"DIR" help:"The agent's own folder; ~/.claude shares the host's."`
	DataDir       string `key:"data_dir" form:"path" trust:"approve" asks:"keep homes and results in" options:"first" group:"state" placeholder:"DIR" help:"Homes, logs and batch results; moves the cache too. Default: ~/.local/share/agent-container."`
	CacheDir      string `key:"cache_dir" form:"path" trust:"approve" asks:"keep images and agents in" options:"first" group:"state" placeholder:"DIR" help:"Images and agents; safe to purge. Default: ~/.cache/agent-container."`
	ContainerHome string `key:"container_home" form:"home" base:"/home/agent" trust:"harmless" group:"state" placeholder:"PATH" help:"The home's path inside, or same."`
}

// On reports whether a switch is set and true.
func On(value *bool) bool { return value != nil && *value }

// setting is one field of Settings. Whatever its type, its value is handled as a
// list of strings, which is empty when the setting is not given.
type setting struct {
	index                        int
	kind                         reflect.Kind
	key, form, base, trust, asks string
	modes, options               []string
}

var declared = declare()

func declare() []setting {
	var all []setting
	for field := range reflect.TypeFor[Settings]().Fields() {
		tag := field.Tag.Get
		all = append(all, setting{
			index: field.Index[0], kind: field.Type.Kind(),
			key: tag("key"), form: tag("form"), base: tag("base"), trust: tag("trust"), asks: tag("asks"),
			modes: words(tag("modes")), options: words(tag("options")),
		})
	}
	return all
}

func words(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

func defaults() (s Settings) {
	for _, d := range declared {
		d.set(&s, strings.Fields(d.base))
	}
	return s
}

// Keys lists the name of every setting.
func Keys() []string { return keysOf(declared) }

func keysOf(settings []setting) []string {
	keys := make([]string, len(settings))
	for i, d := range settings {
		keys[i] = d.key
	}
	return keys
}

func lookup(key string) (setting, bool) { return find(declared, key) }

func find(settings []setting, key string) (setting, bool) {
	if i := slices.IndexFunc(settings, func(d setting) bool { return d.key == key }); i >= 0 {
		return settings[i], true
	}
	return setting{}, false
}

func (d setting) variable() string       { return "AGENT_CONTAINER_" + strings.ToUpper(d.key) }
func (d setting) has(option string) bool { return slices.Contains(d.options, option) }
func (d setting) isList() bool           { return d.kind == reflect.Slice }
func (d setting) isSwitch() bool         { return d.kind == reflect.Pointer }
func (d setting) addsUp() bool           { return d.isList() && !d.has("replace") }

func (d setting) get(s *Settings) []string {
	value := reflect.ValueOf(s).Elem().Field(d.index)
	switch field := value.Addr().Interface().(type) {
	case *List:
		return *field
	case *MountList:
		return field.Strings()
	case *PortList:
		return field.Strings()
	case **bool:
		if *field != nil {
			return []string{fmt.Sprint(**field)}
		}
	default:
		if value.String() != "" {
			return []string{value.String()}
		}
	}
	return nil
}

func (d setting) set(s *Settings, values []string) {
	value := reflect.ValueOf(s).Elem().Field(d.index)
	switch field := value.Addr().Interface().(type) {
	case *List:
		*field = values
	case *MountList:
		*field = parseEach(values, ParseMount)
	case *PortList:
		*field = parseEach(values, ParsePorts)
	case **bool:
		if *field = nil; len(values) > 0 {
			*field = new(values[0] == "true")
		}
	default:
		value.SetString(strings.Join(values, ""))
	}
}

// isRanked reports whether the setting's values go from strict to loose.
func (d setting) isRanked() bool { return d.trust == "mode" || d.trust == "limit" }

// looser reports whether a mode or a limit allows more than another.
func (d setting) looser(value, than string) bool {
	if d.trust == "limit" {
		return Number(value).Value() > Number(than).Value()
	}
	rank := func(mode string) int {
		if Role(mode) == RoleSpec { // as strict as design
			return 0
		}
		return slices.Index(d.modes, mode)
	}
	return rank(value) > rank(than)
}
