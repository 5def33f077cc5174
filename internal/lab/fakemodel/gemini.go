package fakemodel

import "net/http"

func gemini(w http.ResponseWriter, req obj, stream bool) {
	var t turn
	for _, tool := range list(req["tools"]) {
		for _, f := range list(tool["functionDeclarations"]) {
			t.offer(str(f["name"]))
		}
	}
	for _, c := range list(req["contents"]) {
		if c["role"] == "model" {
			t.answered(textOf(c["parts"]))
			continue
		}
		t.user(textOf(c["parts"]))
		for _, p := range list(c["parts"]) {
			if r := object(object(p["functionResponse"])["response"]); r != nil {
				t.result(str(r["output"]) + str(r["error"]))
			}
		}
	}

	text, args := t.reply()
	if object(req["generationConfig"])["responseMimeType"] == "application/json" {
		// Gemini CLI's model router retries for a long time unless it gets JSON.
		text = encode(obj{"complexity_reasoning": "pong", "complexity_score": 1})
	}
	part := obj{"text": text}
	if args != nil {
		part = obj{"functionCall": obj{"name": t.tool, "args": args}}
	}
	resp := obj{
		"candidates":    []obj{{"index": 0, "finishReason": "STOP", "content": obj{"role": "model", "parts": []obj{part}}}},
		"usageMetadata": obj{"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
	}
	if stream {
		data(w, encode(resp))
	} else {
		writeJSON(w, resp)
	}
}
