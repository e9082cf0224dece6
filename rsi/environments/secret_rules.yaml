# Kingfisher's bundled rules detect credentials by their provider's format. These detect one that has no such format.
rules:
  - id: rsi.assigned-secret
    name: Random string assigned to a key, token or password
    pattern: |
      (?xi)
      (?: (?:api|access|auth|secret|private|signing|encryption|master) [_.-]? key (?:_base)?
        | (?: \b | (?:api|access|auth|bearer|bot|refresh|session|secret) [_.-]? ) token
        | secret | password | passwd )
      ["']? [\ \t]{0,8} (?: :[\ \t]{0,2}str[\ \t]{0,2}= | = | : ) [\ \t]{0,8}
      b? ["'] ( [^\s"'{}<>\\]{16,200} ) ["']
    min_entropy: 3.5
    confidence: medium
    pattern_requirements: &random
      min_digits: 1
      min_lowercase: 1
      ignore_if_contains: [example, sample, dummy, fake, test, your, secret, token, passw, abcdef, xxxx, "123456", "...", "://"]
  - id: rsi.unquoted-secret
    name: Random value of a key, token or password in a configuration file
    pattern: |
      (?xim)
      ^ [\ \t]{0,16} (?:export\ )? [a-z0-9_.-]{0,40}
      (?: (?:api|access|auth|secret|private|signing|encryption|master) [_.-]? key (?:_base)?
        | token | secret | password | passwd )
      [\ \t]{0,8} [=:] [\ \t]{0,8} ( [a-z0-9+/=!@%^&*-]{16,200} ) [\ \t\r]{0,8} (?: $ | \x23 )
    min_entropy: 3.5
    confidence: medium
    pattern_requirements: *random
