package fakemodel

import "net/http"

func anthropic(w http.ResponseWriter, req obj) {
	var t turn
	for _, tool := range list(req["tools"]) {
		t.offer(str(tool["name"]))
	}
	for _, m := range list(req["messages"]) {
		switch m["role"] {
		case "assistant":
			t.answered(textOf(m["content"]))
		case "user":
			t.user(textOf(m["content"]))
			for _, b := range list(m["content"]) {
				if b["type"] == "tool_result" {
					t.result(textOf(b["content"]))
				}
			}
		}
	}

	text, args := t.reply()
	block, stop := obj{"type": "text", "text": ""}, "end_turn"
	delta := obj{"type": "text_delta", "text": text}
	if args != nil {
		block, stop = obj{"type": "tool_use", "id": newID("toolu"), "name": t.tool, "input": obj{}}, "tool_use"
		delta = obj{"type": "input_json_delta", "partial_json": encode(args)}
	}
	usage := obj{"input_tokens": 1, "output_tokens": 1}
	msg := obj{"id": newID("msg"), "type": "message", "role": "assistant", "model": req["model"],
		"content": []obj{}, "stop_reason": nil, "usage": usage}

	if req["stream"] != true {
		if args != nil {
			block["input"] = args
		} else {
			block["text"] = text
		}
		msg["content"], msg["stop_reason"] = []obj{block}, stop
		writeJSON(w, msg)
		return
	}
	event(w, "message_start", obj{"message": msg})
	event(w, "content_block_start", obj{"index": 0, "content_block": block})
	event(w, "content_block_delta", obj{"index": 0, "delta": delta})
	event(w, "content_block_stop", obj{"index": 0})
	event(w, "message_delta", obj{"delta": obj{"stop_reason": stop}, "usage": usage})
	event(w, "message_stop", obj{})
}
