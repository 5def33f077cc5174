package fakemodel

import "net/http"

// codeModeTool is all that Codex offers its newer models: it takes JavaScript,
// which in turn calls the shell tool.
const codeModeTool = "exec"

// offerNested offers each tool, descending into namespaces.
func offerNested(t *turn, tools any) {
	for _, tool := range list(tools) {
		t.offer(str(tool["name"]))
		offerNested(t, tool["tools"])
	}
}

func responses(w http.ResponseWriter, req obj) {
	var t turn
	offerNested(&t, req["tools"])
	t.user(str(req["input"]))
	for _, it := range list(req["input"]) {
		switch {
		case it["type"] == "additional_tools":
			offerNested(&t, it["tools"])
		case it["role"] == "user":
			t.user(textOf(it["content"]))
		case it["role"] == "assistant":
			t.answered(textOf(it["content"]))
		case it["type"] == "function_call_output", it["type"] == "custom_tool_call_output":
			t.result(textOf(it["output"]))
		}
	}

	text, args := t.reply()
	resp := obj{"id": newID("resp"), "object": "response", "created_at": 1, "model": req["model"],
		"status": "in_progress", "output": []obj{}}
	event(w, "response.created", obj{"response": resp})
	var item obj
	switch {
	case args != nil && t.tool == codeModeTool:
		item = obj{"type": "custom_tool_call", "id": newID("ctc"), "call_id": newID("call"), "name": t.tool, "input": ""}
		event(w, "response.output_item.added", obj{"output_index": 0, "item": item})
		item["input"] = "text((await tools.exec_command(" + encode(args) + ")).output)"
	case args != nil:
		item = obj{"type": "function_call", "id": newID("fc"), "call_id": newID("call"), "name": t.tool, "arguments": ""}
		event(w, "response.output_item.added", obj{"output_index": 0, "item": item})
		item["arguments"] = encode(args)
	default:
		item = obj{"type": "message", "id": newID("msg"), "role": "assistant", "content": []obj{}}
		event(w, "response.output_item.added", obj{"output_index": 0, "item": item})
		event(w, "response.output_text.delta", obj{"output_index": 0, "content_index": 0, "item_id": item["id"], "delta": text})
		item["content"] = []obj{{"type": "output_text", "text": text, "annotations": []obj{}}}
	}
	item["status"] = "completed"
	event(w, "response.output_item.done", obj{"output_index": 0, "item": item})
	resp["status"], resp["output"] = "completed", []obj{item}
	resp["usage"] = obj{"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
	event(w, "response.completed", obj{"response": resp})
}

func chat(w http.ResponseWriter, req obj) {
	var t turn
	for _, tool := range list(req["tools"]) {
		t.offer(str(object(tool["function"])["name"]))
	}
	for _, m := range list(req["messages"]) {
		switch text := textOf(m["content"]); m["role"] {
		case "user":
			t.user(text)
		case "assistant":
			t.answered(text)
		case "tool":
			t.result(text)
		}
	}

	text, args := t.reply()
	msg, finish := obj{"role": "assistant", "content": text}, "stop"
	if args != nil {
		call := obj{"index": 0, "id": newID("call"), "type": "function",
			"function": obj{"name": t.tool, "arguments": encode(args)}}
		msg, finish = obj{"role": "assistant", "tool_calls": []obj{call}}, "tool_calls"
	}
	choice := obj{"index": 0, "finish_reason": finish}
	resp := obj{"id": newID("chatcmpl"), "created": 1, "model": req["model"], "choices": []obj{choice},
		"usage": obj{"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}}
	if req["stream"] != true {
		resp["object"], choice["message"] = "chat.completion", msg
		writeJSON(w, resp)
		return
	}
	resp["object"], choice["delta"] = "chat.completion.chunk", msg
	data(w, encode(resp))
	data(w, "[DONE]")
}
