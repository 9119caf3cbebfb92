"""What the tests share: fixtures' classes, fakes and made-up results."""
