package wire

// Variables inside, through which the image, the plan and the guest tell each other things.
const (
	// Entrypoint holds the image's ENTRYPOINT, as quoted words.
	Entrypoint = "AGENT_CONTAINER_ENTRYPOINT"
	// StartPath holds PATH as the command got it, for shells whose profile resets that.
	StartPath = "AGENT_CONTAINER_START_PATH"
	// PNPMStore is where pnpm keeps packages. Only a run with a lasting home has it.
	PNPMStore = "PNPM_CONFIG_STORE_DIR"
)

// PNPMHome is where the home holds the programs that pnpm and corepack install.
const PNPMHome = ".local/share/pnpm"
