# Dot-source this from $PROFILE. Commands and flags come from `ruddle --help`, so they are always this version's.
Register-ArgumentCompleter -Native -CommandName ruddle, ruddle.exe -ScriptBlock {
  param($word, $command, $position)
  $words = @($command.CommandElements | ForEach-Object { "$_" })
  if ($words.Count -eq 1 -or ($words.Count -eq 2 -and $word)) {
    $choices = ruddle --help | ForEach-Object { if ($_ -match '^  (\S+) ') { $Matches[1] } }
  } elseif ($word.StartsWith('-')) {
    $choices = ruddle $words[1] --help | ForEach-Object { if ($_ -match '^  (-\S+)') { $Matches[1] -split ',' } }
  }
  $choices | Where-Object { $_ -and $_.StartsWith($word) }
}
