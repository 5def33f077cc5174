package main

import (
	"cmp"
	"errors"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/vendors"
)

// prepareCmd mounts no project, so it works in any directory.
type prepareCmd struct {
	Names  []string `arg:"" optional:"" name:"agent" help:"Agents to install; none: the configured one."`
	Update bool     `help:"Fetch the latest image and agents, without disturbing live runs."`
	Shared bool     `help:"Fill the site's shared_cache, for every user."`
}

func (c *prepareCmd) Run(a *app) error {
	approved, err := a.approvedSettings()
	if err != nil {
		return err
	}
	cfg := approved.Config()
	newFetcher := prepare.NewFetcher
	if c.Shared {
		if cfg.Site.SharedCache == "" {
			return errors.New("--shared needs a shared cache; set shared_cache in /etc/agent-container/config.toml, or in the file that AGENT_CONTAINER_SITE_CONFIG names")
		}
		newFetcher = prepare.NewSharedFetcher
	}
	if len(c.Names) == 0 {
		c.Names = []string{cmp.Or(cfg.Agent, config.DefaultAgent)}
	}
	agents := make([]*vendors.Agent, len(c.Names))
	for i, name := range c.Names {
		if agents[i], err = a.catalog.Get(name); err != nil {
			return err
		}
	}
	if a.DryRun {
		options := engine.Options(cfg, a.host, approved.Programs(), a.console)
		options.Remember, options.Cache.FillsShared = false, c.Shared
		chosen, err := engine.ChoosePreview(a.ctx, cfg.Settings, options)
		if err == nil {
			a.console.Say("would prepare %s and %d agent(s) for %s, in %s", chosen.Image(cfg.Settings).Ref, len(agents), chosen.Name, options.Cache.Target())
		}
		return err
	}
	fetcher, err := newFetcher(a.ctx, approved, a.console)
	if err != nil {
		return err
	}
	image, err := fetcher.Image(a.ctx, cfg.Settings, c.Update)
	if err != nil {
		return err
	}
	chosen := fetcher.Runtime().Engine
	a.console.Say("image %s is ready for %s", chosen.Image(cfg.Settings).Ref, chosen.Name)
	for _, agent := range agents {
		dir, err := fetcher.Agent(a.ctx, agent, image, c.Update)
		if err != nil {
			return err
		}
		a.console.Say("%s %s is ready", agent.Name, cache.Version(dir))
	}
	return nil
}
