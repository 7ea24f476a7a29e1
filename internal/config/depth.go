package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// This file refuses, from its tokens alone, what would exhaust the stack, time or
// memory of HCL's parser and evaluator. On a reload that would end the daemon.

// maxDepth bounds the brackets and operators that a value may be within.
const maxDepth = 200

var tooDeep = fmt.Sprintf("Brackets and operators are nested deeper than the limit of %d", maxDepth)

// checkTokens counts how deep the syntax tree can be at each token. An operator or
// a bracket adds a level until its item ends, since a[0][0] nests as [[0]] does.
func checkTokens(tokens hclsyntax.Tokens) (fault string, at hcl.Pos) {
	type bracket struct {
		closer hclsyntax.TokenType
		depth  int
	}
	open, depth := []bracket{{closer: hclsyntax.TokenCBrace}}, 0
	var lastWord []byte
	for _, token := range tokens {
		inner := open[len(open)-1]
		switch token.Type {
		case hclsyntax.TokenNewline, hclsyntax.TokenComment:
			if inner.closer == hclsyntax.TokenCBrace && bytes.HasSuffix(token.Bytes, []byte("\n")) {
				depth = inner.depth
			}
			continue
		case hclsyntax.TokenComma:
			depth = inner.depth
		case inner.closer:
			open, depth = open[:max(1, len(open)-1)], inner.depth
		case hclsyntax.TokenIdent:
			if string(lastWord) == "for" {
				return "A loop with for is not allowed: write the values out", token.Range.Start
			}
		case hclsyntax.TokenNumberLit:
			if number, err := cty.ParseNumberVal(string(token.Bytes)); err != nil || outOfRange(number) {
				return "The number is out of range", token.Range.Start
			}
		case hclsyntax.TokenQuotedLit, hclsyntax.TokenStringLit:
		default:
			if depth++; depth > maxDepth {
				return tooDeep, token.Range.Start
			}
			if closer, opens := closers[token.Type]; opens {
				open = append(open, bracket{closer, depth})
			}
		}
		lastWord = token.Bytes
	}
	return "", at
}

var closers = map[hclsyntax.TokenType]hclsyntax.TokenType{
	hclsyntax.TokenOBrace:          hclsyntax.TokenCBrace,
	hclsyntax.TokenOBrack:          hclsyntax.TokenCBrack,
	hclsyntax.TokenOParen:          hclsyntax.TokenCParen,
	hclsyntax.TokenTemplateInterp:  hclsyntax.TokenTemplateSeqEnd,
	hclsyntax.TokenTemplateControl: hclsyntax.TokenTemplateSeqEnd,
}

// outOfRange is true of a number such as 1e999999999, which would take minutes to spell out.
func outOfRange(number cty.Value) bool {
	const maxBinaryExponent = 1000
	f := number.AsBigFloat()
	return f.IsInf() || math.Abs(float64(f.MantExp(nil))) > maxBinaryExponent
}

// checkJSON does the same for JSON, each of whose strings is a template. It gives the
// part that is safe to parse: after a syntax error, only enough for HCL to describe that.
func checkJSON(source []byte) (safe []byte, fault string, at hcl.Pos) {
	decoder := json.NewDecoder(bytes.NewReader(source))
	decoder.UseNumber()
	for depth := 0; fault == ""; {
		token, err := decoder.Token()
		if err != nil {
			rest := bytes.TrimLeft(source[decoder.InputOffset():], " \t\n")
			return source[:len(source)-max(0, len(rest)-maxDepth)], "", at
		}
		switch token {
		case json.Delim('['), json.Delim('{'):
			if depth++; depth > maxDepth {
				fault = tooDeep
			}
		case json.Delim(']'), json.Delim('}'):
			depth--
		}
		if template, ok := token.(string); ok {
			tokens, _ := hclsyntax.LexTemplate([]byte(template), "", hcl.InitialPos) // the parser reports its faults
			fault, _ = checkTokens(tokens)
		}
	}
	return nil, fault, hcl.Pos{Line: 1 + bytes.Count(source[:decoder.InputOffset()], []byte("\n"))}
}
