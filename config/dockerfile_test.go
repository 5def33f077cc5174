package config

import "testing"

func TestDockerfileIsToldFromImage(t *testing.T) {
	for image, want := range map[string]bool{
		"Dockerfile": true, "docker/Dockerfile.dev": true, "./gpu.dockerfile": true, "/a/Containerfile": true, "~/Dockerfile-gpu": true,
		"docker/dockerfile": false, "org/x:Dockerfile": false, "./Dockerfile.sif": false, "/dockerfile/root": false, "host": false, "": false,
	} {
		if IsDockerfile(image) != want {
			t.Errorf("%q: want %t", image, want)
		}
	}
}
