package fakemodel

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
)

// The readers return zero values on a type mismatch.

type obj = map[string]any

func str(v any) string { s, _ := v.(string); return s }
func object(v any) obj { o, _ := v.(obj); return o }

func list(v any) []obj {
	items, _ := v.([]any)
	out := make([]obj, len(items))
	for i, it := range items {
		out[i] = object(it)
	}
	return out
}

// textOf flattens content that is either a string or a list of {"text": ...} parts.
func textOf(content any) string {
	if s, ok := content.(string); ok {
		return s
	}
	var parts []string
	for _, p := range list(content) {
		if s := str(p["text"]); s != "" {
			parts = append(parts, s)
		}
	}
	return strings.Join(parts, "\n")
}

func encode(v any) string {
	b, _ := json.Marshal(v) // only ever given plain maps, slices and scalars
	return string(b)
}

var lastID atomic.Int64

func newID(prefix string) string { return fmt.Sprintf("%s_%d_%d", prefix, os.Getpid(), lastID.Add(1)) }

func writeJSON(w http.ResponseWriter, v obj) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintln(w, encode(v))
}

// event writes a named server-sent event whose payload repeats the name as "type".
func event(w http.ResponseWriter, name string, payload obj) {
	payload["type"] = name
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, "event: %s\ndata: %s\n\n", name, encode(payload))
}

// data writes an unnamed server-sent event.
func data(w http.ResponseWriter, payload string) {
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, "data: %s\n\n", payload)
}
