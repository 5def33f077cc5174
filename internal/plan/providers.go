package plan

import (
	"errors"
	"fmt"

	"github.com/agent-container/agent-container/vendors"
)

// providerChoice is what the variables say about providers that the broker does not serve.
type providerChoice struct {
	// elsewhere is set if the bare agent would not use its usual keys.
	elsewhere bool
	// lost explains the exported settings that would not reach the agent.
	lost error
}

func chooseProvider(agent *vendors.Agent, exported, listed map[string]string) (choice providerChoice) {
	for _, provider := range agent.Providers {
		for _, name := range provider.Variables {
			value, isListed := listed[name]
			if !isListed {
				value = exported[name]
			}
			if !provider.IsOn(value) {
				continue
			}
			choice.elsewhere = choice.elsewhere || !provider.KeepsKeys
			if !isListed {
				choice.lost = errors.Join(choice.lost, lostSetting(agent, name, provider.Title, provider.Needs))
			}
		}
	}
	return choice
}

// lostBaseURL finds an exported base URL that no key carries in. passed holds the variables that keys do carry.
func lostBaseURL(agent *vendors.Agent, exported, listed map[string]string, passed map[string]bool) error {
	for _, key := range agent.Keys {
		_, isListed := listed[key.URLVar]
		if key.AgentReadsURLVar() && exported[key.URLVar] != "" && !isListed && !passed[key.URLVar] {
			return lostSetting(agent, key.URLVar, "that address", "--allow-host or --host-port if it is private; or export a key for it, and list that with --env-var")
		}
	}
	return nil
}

func lostSetting(agent *vendors.Agent, variable, title, needs string) error {
	if needs != "" {
		needs = ", and " + needs
	}
	return fmt.Errorf("%[1]s is exported, so outside the sandbox %[2]s may use %[3]s; inside it would not, and your prompt could go elsewhere\n"+
		"to use it, add --env-var %[1]s%[4]s\nto do without it, unset it or add --env-var %[1]s=", variable, agent.Name, title, needs)
}
