// Command demo has the real Claude Code change a sample project in the sandbox, against the scripted model.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/lab/fakemodel"
	"github.com/agent-container/agent-container/internal/paths"
)

const (
	secret = "not for the agent"
	fixed  = "Hello, world\n"
)

// steps are typed as a user would. The scripted model runs what follows RUN: and repeats the output.
var steps = []string{
	"cat greeting.txt",
	`agent-container claude --image host -p 'RUN: sed -i s/wrold/world/ greeting.txt && echo fixed'`,
	"git diff --stat && cat greeting.txt",
	`agent-container -p 'RUN: cat ../private.txt; git commit -qam mine'`,
}

func main() {
	binary := flag.String("binary", "", "the agent-container to run")
	cache := flag.String("cache", "", "where to keep the agent between demos")
	picture := flag.String("picture", "", "also draw the run into this SVG file")
	flag.Parse()
	if err := run(*binary, *cache, *picture); err != nil {
		fmt.Fprintln(os.Stderr, "demo failed:", err)
		os.Exit(1)
	}
}

func run(binary, cache, picture string) error {
	home, err := os.MkdirTemp("", "demo")
	if err != nil {
		return err
	}
	defer func() { _ = paths.RemoveTree(home) }()
	model := &fakemodel.Model{Key: "sk-made-up"}
	server := httptest.NewServer(model)
	defer server.Close()

	env := append(os.Environ(), "HOME="+home, "XDG_CONFIG_HOME=", "XDG_DATA_HOME=", "XDG_STATE_HOME=", "AGENT_CONTAINER_CACHE_DIR="+cache,
		"PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))
	env = append(env, model.Env(server.URL)...)
	shell := func(dir, script string, out io.Writer) error {
		ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, "sh", "-ec", script)
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, env, out, out
		return cmd.Run()
	}
	project := filepath.Join(home, "project")
	err = shell(home, "echo "+secret+` > private.txt; mkdir project; cd project; echo 'Hello, wrold' > greeting.txt
		git init -q; git add .; git -c user.name=demo -c user.email=demo@example.org commit -qm first
		agent-container prepare claude --image host`, os.Stdout)
	if err != nil {
		return err
	}

	var transcript bytes.Buffer
	out := io.MultiWriter(os.Stdout, &transcript)
	for _, step := range steps {
		fmt.Fprintln(out, "\n$", step)
		// What a terminal gets by default, and no side traffic: the demo needs no host but npm's.
		if err := shell(project, strings.Replace(step, " -p ", " --output pretty --env-var CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 -p ", 1), out); err != nil {
			return err
		}
	}
	if greeting, _ := os.ReadFile(filepath.Join(project, "greeting.txt")); string(greeting) != fixed {
		return errors.New("the agent did not change the file")
	}
	if model.Heard(secret) || !model.Heard("private.txt: No such file") {
		return errors.New("the file outside the project was not kept from the agent")
	}
	fmt.Println("\nThe agent changed the project. It could not read the file beside it, nor write to the repository.")
	if picture == "" {
		return nil
	}
	return os.WriteFile(picture, draw(strings.ReplaceAll(transcript.String(), home, "~")), 0o644)
}
