// Package docs gives the behaviour suite the pages whose examples it runs. The program does not use it.
package docs

import _ "embed"

// Sites is the page for administrators.
//
//go:embed sites.md
var Sites string

// Recipes is the page of everyday tasks.
//
//go:embed recipes.md
var Recipes string
