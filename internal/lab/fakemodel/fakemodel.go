// Package fakemodel is a scripted model that drives real agents with no network and no real key.
//
// It speaks Anthropic Messages, OpenAI Responses and chat completions, and Gemini:
//
//   - a prompt with a line "RUN: <command>" gets a call of the agent's shell tool;
//   - the result of that call gets the text "DONE: <tool output>";
//   - anything else gets "pong".
package fakemodel

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// Model is the server.
type Model struct {
	// Key is what every request must carry.
	Key string

	mu     sync.Mutex
	bodies []any
}

// Heard reports whether some text in an accepted request holds the given text.
func (m *Model) Heard(text string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return holds(m.bodies, text)
}

func holds(value any, text string) bool {
	switch value := value.(type) {
	case string:
		return strings.Contains(value, text)
	case []any:
		return slices.ContainsFunc(value, func(item any) bool { return holds(item, text) })
	case obj:
		for _, item := range value {
			if holds(item, text) {
				return true
			}
		}
	}
	return false
}

func (m *Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	raw, _ := io.ReadAll(r.Body)
	if !slices.Contains([]string{strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), r.Header.Get("X-Api-Key"), r.Header.Get("X-Goog-Api-Key")}, m.Key) {
		w.Header().Set("X-Should-Retry", "false")
		http.Error(w, `{"type":"error","error":{"type":"authentication_error","message":"invalid API key"}}`, http.StatusUnauthorized)
		return
	}
	var body obj
	_ = json.Unmarshal(raw, &body)
	m.mu.Lock()
	m.bodies = append(m.bodies, body)
	m.mu.Unlock()

	switch path := r.URL.Path; {
	case r.Header.Get("Upgrade") != "": // makes Codex fall back from a WebSocket at once
		http.Error(w, "no WebSocket here", http.StatusUpgradeRequired)
	case r.Method != http.MethodPost:
		http.NotFound(w, r)
	case path == "/v1/messages/count_tokens", strings.HasSuffix(path, ":countTokens"):
		writeJSON(w, obj{"input_tokens": 1, "totalTokens": 1})
	case path == "/v1/messages":
		anthropic(w, body)
	case path == "/v1/responses":
		responses(w, body)
	case path == "/v1/chat/completions":
		chat(w, body)
	case strings.HasSuffix(path, ":streamGenerateContent"):
		gemini(w, body, true)
	case strings.HasSuffix(path, ":generateContent"):
		gemini(w, body, false)
	default:
		http.NotFound(w, r)
	}
}

// Env is what a user would export on the host to use the model at url.
func (m *Model) Env(url string) []string {
	return []string{
		"ANTHROPIC_BASE_URL=" + url, "ANTHROPIC_API_KEY=" + m.Key,
		"OPENAI_BASE_URL=" + url + "/v1", "OPENAI_API_KEY=" + m.Key,
		"GOOGLE_GEMINI_BASE_URL=" + url, "GEMINI_API_KEY=" + m.Key,
		"COPILOT_PROVIDER_BASE_URL=" + url + "/v1", "COPILOT_PROVIDER_API_KEY=" + m.Key,
		"MISTRAL_BASE_URL=" + url + "/v1", "MISTRAL_API_KEY=" + m.Key,
	}
}
