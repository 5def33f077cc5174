package batch

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/jsonfile"
)

// The files in testdata stand for what users have on disk, so they never change.
func TestFormat1OpensWhole(t *testing.T) {
	const dir = "testdata/format-1"
	b, err := Open(dir, Caller{})
	if err != nil {
		t.Fatal(err)
	}
	var result Result
	a, err := b.attempt()
	if err = errors.Join(err, jsonfile.Read(b.File(0, "json"), &result)); err != nil {
		t.Fatal(err)
	}
	for name, opened := range map[string]any{"batch.json": b, "attempt.json": a, "results/0001.json": result} {
		var onDisk, kept any
		again, _ := json.Marshal(opened)
		if err := errors.Join(jsonfile.Read(filepath.Join(dir, name), &onDisk), json.Unmarshal(again, &kept)); err != nil || !holds(kept, onDisk) {
			t.Errorf("%s opens as %s (%v)", name, again, err)
		}
	}
}

// holds reports whether kept has every field of onDisk; a later version may add others.
func holds(kept, onDisk any) bool {
	fields, isObject := onDisk.(map[string]any)
	if !isObject {
		return reflect.DeepEqual(kept, onDisk)
	}
	keptFields, _ := kept.(map[string]any)
	return !slices.ContainsFunc(slices.Collect(maps.Keys(fields)), func(key string) bool { return !holds(keptFields[key], fields[key]) })
}

func TestUnknownStoredSettingIsNotDropped(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/batch.json", []byte(`{"format": 1, "settings": {"config": {"values": {"stricter": ["yes"]}}}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir, Caller{}); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}
