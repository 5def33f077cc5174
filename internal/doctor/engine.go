package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/sandbox"
)

// engines probes each afresh, and reports whether the settings leave one that works.
func (d *doctor) engines(ctx context.Context) bool {
	options := engine.Options(d.config, d.host, d.approved.Programs(), d.console)
	options.Forget()
	chosen, err := engine.Choose(ctx, d.config.Settings, options)
	works := err == nil
	for _, kind := range engine.Kinds {
		opened, err := kind.Open(ctx, options)
		switch {
		case err == nil && works && kind.Name == chosen.Name:
			d.add(kind.Name, OK, opened.String()+"; runs use it", "")
		case err == nil:
			d.add(kind.Name, OK, opened.String(), "")
		case !works && (d.config.Engine == "auto" || d.config.Engine == kind.Name):
			d.addError(kind.Name, Fail, err)
		default:
			d.addError(kind.Name, Skip, err)
		}
	}
	return works
}

// try runs a script in a sandbox, whose guest checks the mounts and namespaces first.
func try(ctx context.Context, fetcher prepare.Fetcher, image string, helper plan.HelperRun) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("no answer in a minute; try --image host, which needs no FUSE"))
	defer cancel()
	return fetcher.Runtime().RunHelper(ctx, image, helper)
}

func (d *doctor) sandbox(ctx context.Context) {
	fetcher, err := prepare.NewFetcher(ctx, d.approved, d.console)
	if err != nil {
		d.addError("sandbox", Fail, err)
		return
	}
	wanted := fetcher.Runtime().Engine.Image(d.config.Settings)
	wanted.CachedOnly = true
	wanted.Dockerfile, _ = d.approved.Dockerfile()
	image, imageErr := fetcher.Runtime().Engine.Prepare(ctx, wanted)

	// The host image tells a site's settings from an image's faults.
	root, err := fetcher.Image(ctx, config.Settings{Image: backend.HostImage}, false)
	if err == nil {
		_, err = try(ctx, fetcher, root, plan.HelperRun{})
	}
	switch {
	case err != nil && (imageErr != nil || !strings.Contains(err.Error(), "sandbox container")): // some sites allow only SIF images
		d.addError("sandbox", Fail, err)
		return
	case d.config.Network == config.NetworkHost:
		d.add("sandbox", OK, "it starts, and the site's settings let its mounts through", "")
	default:
		d.add("sandbox", OK, "it starts with a network of its own, and the site's settings let its mounts through", "")
	}
	switch {
	case errors.Is(imageErr, backend.ErrNotCached):
		d.add("image", Skip, wanted.Ref+" is not fetched yet", "run `agent-container prepare`, then this again")
	case imageErr != nil:
		d.addError("image", Fail, imageErr)
	default:
		d.imageContents(ctx, fetcher, wanted.Ref, image)
	}
	d.programsInTmp(ctx, fetcher, root)
	d.gpu(ctx, fetcher, root)
}

// programsInTmp tries what agents and compilers do, which unpack a program in /tmp and run it. It adds a row only if there is something to say.
func (d *doctor) programsInTmp(ctx context.Context, fetcher prepare.Fetcher, hostImage string) {
	used := fetcher.Runtime().Engine
	if used.IsDaemon { // its /tmp is in memory
		return
	}
	base := sandbox.ScratchBase(used.Kind, used.Options)
	_, err := try(ctx, fetcher, hostImage, plan.HelperRun{HostImage: true, Offline: true, Script: "echo '#!/bin/sh' >/tmp/program; chmod +x /tmp/program; /tmp/program"})
	switch {
	case err != nil:
		d.add("programs in /tmp", Fail, fmt.Sprintf("they do not run from %s: %v", base, err), "point TMPDIR at a filesystem that is not mounted noexec")
	case base != d.host.Local:
		d.add("programs in /tmp", OK, "TMPDIR is mounted noexec, so the sandbox's /tmp is under "+base, "")
	}
}

func (d *doctor) imageContents(ctx context.Context, fetcher prepare.Fetcher, ref, image string) {
	const programs = "bash git curl node"
	script := `for program in ` + programs + `; do command -v "$program" >/dev/null || echo "$program"; done`
	output, err := try(ctx, fetcher, image, plan.HelperRun{HostImage: fetcher.UsesHostImage(), Offline: true, Script: script})
	missing := slices.DeleteFunc(strings.Fields(programs), func(name string) bool { return !slices.Contains(strings.Split(output, "\n"), name) })
	switch needed := slices.DeleteFunc(slices.Clone(missing), func(name string) bool { return name == "node" }); {
	case err != nil:
		d.addError("image", Fail, err)
	case len(needed) > 0:
		d.add("image", Warn, ref+" lacks "+strings.Join(missing, ", "), "add --package "+strings.Join(needed, " --package "))
	case len(missing) > 0:
		d.add("image", OK, ref+" runs; it has no Node, which only agents written in JavaScript need", "")
	default:
		d.add("image", OK, ref+" runs, and has bash, git, curl and node", "")
	}
}

func (d *doctor) gpu(ctx context.Context, fetcher prepare.Fetcher, hostImage string) {
	gpus := plan.GPUs(d.host)
	if !gpus.NVIDIA && !gpus.AMD {
		status := Skip
		if config.On(d.config.GPU) {
			status = Fail
		}
		d.add("gpu", status, "this node has none", "run this inside a job that has one: srun --gpus=1 agent-container doctor")
		return
	}
	script := "ls /dev/kfd"
	if gpus.NVIDIA {
		script = "ls /dev/nvidiactl /dev/nvidia[0-9]* || ls /dev/dxg"
	}
	output, err := try(ctx, fetcher, hostImage, plan.HelperRun{HostImage: true, Offline: true, GPU: gpus, Script: script})
	if err != nil {
		d.add("gpu", Warn, fmt.Sprint("the devices do not arrive: ", err), "on Docker, install the NVIDIA Container Toolkit; on Apptainer, check that nvidia-smi or rocminfo works outside")
		return
	}
	d.add("gpu", OK, "the sandbox sees "+strings.Join(strings.Fields(output), " "), "")
}
